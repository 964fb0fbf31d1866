"""Pure decisions: facts go in, a plan comes out."""
