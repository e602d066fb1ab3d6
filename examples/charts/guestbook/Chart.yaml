apiVersion: v2
name: guestbook
version: 1.0.0
description: A small chart with a generated password and a hook
