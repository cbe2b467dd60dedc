# @package _global_
# The best private ensemble: each hospital trains a head of its own, by study=joint's recipe, and keeps it.
# List other frozen backbones under ensemble.models to give each hospital its own.
defaults:
  - joint
name: heads
kind: ensemble
