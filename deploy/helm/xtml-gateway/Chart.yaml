apiVersion: v2
name: xtml-gateway
description: An OpenAI-compatible gateway that speaks token ids to inference workers
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.27.0-0"
