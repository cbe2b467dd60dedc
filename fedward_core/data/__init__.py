"""A hospital's files as they are, turned into a catalogue of labelled images and into pixels."""
