# Every key, its default and its bounds are in docs/configuration.md. A study lists only what it changes.
defaults:
  - _self_
  - study: demo
# A stored plan that lacks these keys keeps the schema's older defaults.
model:
  decoding: 2
  upright: true
