"""The JSON API: a table of routes over the client, and the OpenAPI document made from it."""
