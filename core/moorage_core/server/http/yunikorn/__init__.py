"""YuniKorn's `/ws/v1` routes, with its field names and units."""
