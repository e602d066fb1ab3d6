image: registry.example.com/guestbook:1
replicas: 1
host: guestbook.example.com
