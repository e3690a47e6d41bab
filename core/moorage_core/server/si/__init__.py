"""The si.v1 service: YuniKorn's scheduler interface, as an adapter onto the same commands."""
