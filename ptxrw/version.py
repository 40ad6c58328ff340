"""The version, in a module of its own so that no part of ptxrw has to import the public interface."""

__version__ = "0.1.0"
