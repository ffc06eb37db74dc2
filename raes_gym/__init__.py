"""Make any Gymnasium episode a verified RAES episode."""
