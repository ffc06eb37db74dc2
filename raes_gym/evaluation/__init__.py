"""A fixed request, played shard by shard into a store."""
