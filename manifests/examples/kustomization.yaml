# Put in your own MachineSets' names first, or let `oc gpu-autoscale init` write the pools.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - tuning.yaml
  - serving.yaml
