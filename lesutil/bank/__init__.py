"""Making the runs that are asked for: counted, checked, kept in the cache, and shared among workers."""
