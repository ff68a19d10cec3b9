"""Operations and commands, from the node that takes them to their outcome."""
