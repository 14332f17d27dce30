"""Reading a test server's request counter."""

from prometheus_client.parser import text_string_to_metric_families


def count_requests(server, route_name):
    """Return the number of finished requests to `route_name`, including those whose client has disconnected."""
    families = text_string_to_metric_families(server.request("GET", "/metrics").body.decode())
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == "rtsv_requests_total" and sample.labels["route"] == route_name
    )
