# @package _global_
# The best private ensemble: each hospital trains a head of its own, by study=joint's recipe, and keeps it.
# Each image is answered mostly by the hospitals whose images are like it. Other frozen backbones under
# ensemble.models give each hospital its own, and then the weights are the same for every image.
defaults:
  - joint
name: heads
kind: ensemble
ensemble:
  routing: true
