"""What an operator does that spans planes or stores. The commands and the console both call it."""
