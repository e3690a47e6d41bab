"""The core's HTTP side: probes, metrics, YuniKorn's REST routes and the web page. All read-only."""
