"""From a segment to a plan: back ends, profiles, building and the manifest."""
