"""From a request to the text and the tokens that the model gets."""
