"""The quantizer's choices as plain data, the policy behind them, and the graph that they give."""
