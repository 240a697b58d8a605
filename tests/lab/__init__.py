"""A real Kubernetes control plane and an emulated AWS, all on 127.0.0.1. See docs/testing.md."""
