# @package _global_
# A small ensemble on generated tiles, with every protection on. It downloads nothing.
name: demo
kind: ensemble
rounds: 4
data:
  generated: 4000
partition:
  hospitals: 3
  sites_per_hospital: 2
ensemble:
  retrain_alone: false
  models:
    - name: lenet
    - name: mini_resnet
    - name: net
training:
  learning_rate: 0.1
  batch_size: 64
