"""A week at a small gateway, played on a stack of its own and told with the figures that the product gives."""
