apiVersion: v2
name: addon
description: The shape of a played add-on. Each file in addons/ fills it in for one.
version: 0.1.0
