"""Operators with weights: dense layers, convolutions and recurrent layers."""
