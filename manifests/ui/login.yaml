# To apply these yourself, replace the words in capitals: DOMAIN with spec.domain of ingress.config/cluster, and each of
# the secrets with the output of `openssl rand -hex 16`.
apiVersion: v1
kind: Secret
metadata:
  name: gpu-autoscale-ui
  namespace: gpu-autoscale
stringData:
  client-secret: "CLIENT_SECRET"
  cookie-secret: "COOKIE_SECRET"
---
apiVersion: oauth.openshift.io/v1
kind: OAuthClient
metadata:
  name: gpu-autoscale-ui
secret: "CLIENT_SECRET"
grantMethod: auto
accessTokenMaxAgeSeconds: 28800
redirectURIs: ["https://gpu-autoscale.DOMAIN/oauth/callback"]
scopeRestrictions:
  - literals: ["user:info", "user:check-access", "user:list-projects"]
  - clusterRole: {roleNames: [gpu-autoscale-viewer, gpu-autoscale-history], namespaces: ["*"], allowEscalation: false}
  - clusterRole: {roleNames: [gpu-autoscale-ui-scope], namespaces: [gpu-autoscale], allowEscalation: false}
---
apiVersion: console.openshift.io/v1
kind: ConsoleLink
metadata:
  name: gpu-autoscale-ui
spec:
  href: https://gpu-autoscale.DOMAIN/
  text: GPUs
  location: ApplicationMenu
  applicationMenu: {section: gpu-autoscale}
