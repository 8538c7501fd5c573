defaults: [tables, _self_]
nodes:
  - path: examples/shop/customers.csv
    type: customers
    columns: {id: customer_id, time: joined}
  - path: examples/shop/products.csv
    type: products
    columns: {id: product_id}
  - path: examples/shop/orders.csv
    type: orders
    columns: {id: order_id}
    keys: {customer_id: customers, product_id: products}
examples:
  - {path: examples/shop_leavers.csv, type: customers}
columns: {time: date}
label: leaves
label_delay: 30d
