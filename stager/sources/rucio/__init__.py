"""Rucio: a catalogue of files, each with replicas on other stores."""
