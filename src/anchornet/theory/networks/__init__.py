"""Fully connected networks: one description gives both the finite network and its limit."""

from anchornet.theory.networks.activations import ACTIVATIONS, Activation, Polynomial
from anchornet.theory.networks.network import Layer, Network

__all__ = ["ACTIVATIONS", "Activation", "Layer", "Network", "Polynomial"]
