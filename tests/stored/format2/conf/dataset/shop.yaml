defaults:
- tables
- _self_
nodes:
- path: tables/customers.csv
  type: customers
  columns:
    time: joined
- path: tables/products.csv
  type: products
- path: tables/orders.csv
  type: orders
  keys:
    customer: customers
    product: products
examples:
- path: tables/churn.csv
  type: customers
columns:
  time: date
label: churn
label_delay: 10d
