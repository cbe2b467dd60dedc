# Every key, its default and its bounds are in docs/configuration.md. A study lists only what it changes.
defaults:
  - _self_
  - study: demo
