"""The contract: what is due through each interface, whatever an env, a policy or a caller does.

`rows.py` is the table and `interfaces.py` has an adapter for each column. Only public names are used.
"""
