# What the advisor and the scaler share. Install ../advisor or ../scaler, not this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crd.yaml
  - history.yaml
  - rbac.yaml
  - viewer.yaml
  - summary.yaml
  - deployment.yaml
  - network.yaml
