# Optional: the page, behind OpenShift's login. It needs the namespace that ../scaler or ../advisor makes, and the
# objects of login.yaml, which differ in each cluster. `oc gpu-autoscale install --ui` applies both.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - network.yaml
