defaults:
  - optimizer: adam
  - _self_

seed: 0
lr: 0.01
width: 32
epochs: 10
batch: 70
