"""Fully connected networks: one description gives both the finite network and its limit."""

from anchornet.networks.activations import ACTIVATIONS, Activation, Polynomial
from anchornet.networks.network import Layer, Network

__all__ = ["ACTIVATIONS", "Activation", "Layer", "Network", "Polynomial"]
