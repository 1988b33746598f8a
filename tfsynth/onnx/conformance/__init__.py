"""Conformance cases for the LSTM, GRU and RNN operators, and ways to run them on a backend."""
