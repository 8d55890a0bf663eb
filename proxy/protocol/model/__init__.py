"""Items, events and ids, as the Responses API has them."""
