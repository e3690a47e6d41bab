apiVersion: v2
name: moorage
description: A batch and AI scheduler for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # for the webhook's match conditions
keywords: [scheduler, batch, gang-scheduling]
