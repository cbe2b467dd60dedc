# @package _global_
# FedViTBloc: ten hospitals fine-tune a whole ViT with the paper's head, by DP-SGD, under the server's
# clip and noise. It needs a GPU; model.train=head runs on a CPU.
name: fedvitbloc
kind: joint
rounds: 5
partition:
  by: iid
  hospitals: 10
model:
  name: vit_base_patch16_224.augreg2_in21k_ft_in1k
  pretrained: true
  image_size: 224
  head: fedvitbloc
training:
  learning_rate: 0.01
  local_epochs: 10
privacy:
  site_level:
    epsilon: 200
ledger:
  reward_pool: 1000000000000000000
  keep_versions: 2
