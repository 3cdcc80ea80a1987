"""Whatever joins the simulator, the likelihood and the neural route."""
