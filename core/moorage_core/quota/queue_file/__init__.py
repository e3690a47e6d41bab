"""YuniKorn's queue file: pods are charged one by one, and queues reclaim their guarantees."""
