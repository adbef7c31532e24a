"""The elementwise ops. The commands report the two modules here as two families."""
