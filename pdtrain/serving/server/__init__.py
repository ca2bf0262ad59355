"""`pdtrain serve`: a loaded model behind HTTP."""
