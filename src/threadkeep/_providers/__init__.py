"""Everything that differs between model providers: one package for each, behind one interface."""
