# @package _global_
# The best private recipe: a linear head on a frozen ViT's centred features, one full-batch step a round.
name: joint
kind: joint
rounds: 60
partition:
  hospitals: 4
model:
  name: vit_small_patch16_224.augreg_in21k_ft_in1k
  pretrained: true
  image_size: 224
  train: head
  feature_blocks: [5, 8, 11]
  focus: 0.16
  views: 2
  centre: true
training:
  exchange: gradients
  batch_size: null
