# Whole GPUs for fine-tuning: no node while there is no job.
apiVersion: gpu-autoscale.io/v1alpha1
kind: GPUPool
metadata:
  name: tuning
spec:
  machineSets: # a second zone, for when the first is out of GPUs
    - gpu-a100-us-east-1a
    - gpu-a100-us-east-1b
  minNodes: 0
  maxNodes: 4
  idleTimeout: 10m
  mode: Advise # then GrowOnly, then Scale
