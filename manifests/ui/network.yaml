apiVersion: v1
kind: Service
metadata:
  name: gpu-autoscale-ui
  namespace: gpu-autoscale
  annotations:
    service.beta.openshift.io/serving-cert-secret-name: gpu-autoscale-ui-tls
spec:
  selector:
    app.kubernetes.io/name: gpu-autoscale-ui
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Its host is gpu-autoscale. and the cluster's ingress domain.
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: gpu-autoscale-ui
  namespace: gpu-autoscale
spec:
  subdomain: gpu-autoscale
  to: {kind: Service, name: gpu-autoscale-ui}
  port: {targetPort: https}
  tls: {termination: reencrypt, insecureEdgeTerminationPolicy: Redirect}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpu-autoscale-ui
  namespace: gpu-autoscale
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gpu-autoscale-ui
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              policy-group.network.openshift.io/ingress: ""
      ports:
        - {protocol: TCP, port: 8443}
  egress: # the API server, the login's Route, and DNS
    - ports:
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 6443}
        - {protocol: UDP, port: 5353}
        - {protocol: TCP, port: 5353}
