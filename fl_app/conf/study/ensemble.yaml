# @package _global_
# Stephanie et al.: three hospitals with three edge servers each, and an architecture per hospital.
# The paper trains without patient privacy; privacy.enabled=false does the same.
name: ensemble
kind: ensemble
rounds: 20
partition:
  hospitals: 3
  sites_per_hospital: 3
model:
  pretrained: true
  image_size: 100
ensemble:
  models:
    - name: alexnet
    - name: resnet18.a1_in1k
    - name: net
      pretrained: false
training:
  learning_rate: 0.001
  batch_size: 128
ledger:
  keep_versions: 2
