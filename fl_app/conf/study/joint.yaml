# @package _global_
# The best private recipe: a linear head on a frozen backbone's centred features, one full-batch step a round.
# Mean pooling suits tissue, and focus pooling suits centred lesions. docs/models.md says how this was chosen.
name: joint
kind: joint
rounds: 60
partition:
  hospitals: 4
model:
  name: vit_small_patch16_224.augreg_in21k_ft_in1k
  pretrained: true
  image_size: 224
  max_volume_size: 112
  train: head
  feature_blocks: null
  pooling: [mean, focus]
  int8: true
  centre: true
training:
  exchange: gradients
  batch_size: null
  momentum: 0.8
privacy:
  clip: 0.7
