"""The bytes of record files. Sharding, storage and commits are in ``tfsynth.files``."""
