# @package _global_
# Before spending on a study: class counts, and how unlike the others each site's images are. It trains nothing.
# It reads the same features as study=joint, so a joint study that follows finds them in the cache.
defaults:
  - joint
name: survey
survey: true
rounds: 0
privacy:
  epsilon: 0.5
