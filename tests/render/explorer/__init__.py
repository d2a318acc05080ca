"""A package, so that its tests can share the browsers and no others have to."""
