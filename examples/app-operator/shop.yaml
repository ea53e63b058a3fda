apiVersion: apps.keelson.dev/v1
kind: Package
metadata:
  name: shop
spec:
  allow:
    - name: dns
      to: { namespace: kube-system, pods: { k8s-app: kube-dns } }
      ports: [{ port: 53, protocol: UDP }, { port: 53 }]
    - name: visitors
      pods: { app: web }
      from: { namespace: ingress }
      ports: [{ port: 8080 }]
    - name: payments
      pods: { app: web }
      to: { cidr: 203.0.113.0/24 }
      ports: [{ port: 443 }]
    - name: kubernetes
      pods: { app: worker }
      to: { apiServer: true }
  expose:
    - service: web
      port: 80
      host: shop.example.com
      tlsSecret: shop-tls
